//! Container images as the guest's system.
