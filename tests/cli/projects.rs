//! Projects that need no settings.
