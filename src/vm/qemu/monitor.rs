//! As much of QEMU's monitor protocol as saving and restoring a guest needs.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const STATE: &str = "state";

/// It is only ever used before the guest has seen anything of a run.
pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub async fn open(socket: UnixStream) -> Result<Self> {
        let mut monitor = Self(BufReader::new(socket));
        monitor.ask("qmp_capabilities", json!({})).await?;
        // The guest's memory is a file that yolo copies itself, which is far quicker.
        let capabilities =
            ["x-ignore-shared", "events"].map(|name| json!({"capability": name, "state": true}));
        monitor.ask("migrate-set-capabilities", json!({"capabilities": capabilities})).await?;
        Ok(monitor)
    }

    /// Stops the guest for good, and returns all of its state but its memory.
    pub async fn save(mut self) -> Result<Vec<u8>> {
        self.ask("stop", json!({})).await?;
        let (mut channel, mut state) = (self.channel().await?, Vec::new());
        tokio::try_join!(self.migrate("migrate"), async { Ok(channel.read_to_end(&mut state).await?) })?;
        Ok(state)
    }

    /// Plugs `device` in before the guest goes on.
    pub async fn restore(mut self, state: &[u8], device: Value) -> Result<()> {
        let mut channel = self.channel().await?;
        let send = async move { Ok(channel.write_all(state).await?) };
        tokio::try_join!(self.migrate("migrate-incoming"), send)?;
        self.ask("device_add", device).await?;
        self.ask("cont", json!({})).await
    }

    /// Hands QEMU one end of a stream for the state, and returns the other.
    async fn channel(&mut self) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let (passed, mut space) =
            ([theirs.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&passed));
        let request = request("getfd", json!({"fdname": STATE}));
        sendmsg(self.0.get_ref(), &[IoSlice::new(request.as_bytes())], &mut attached, SendFlags::NOSIGNAL)?;
        self.until(|message| message.get("return").is_some()).await?;
        Ok(ours)
    }

    async fn migrate(&mut self, command: &str) -> Result<()> {
        self.0.write_all(request(command, json!({"uri": format!("fd:{STATE}")})).as_bytes()).await?;
        // The answer and the event come in either order.
        let (mut is_answered, mut is_done) = (false, false);
        self.until(|message| {
            is_answered |= message.get("return").is_some();
            is_done |= message["data"]["status"] == "completed";
            is_answered && is_done
        })
        .await
    }

    async fn ask(&mut self, command: &str, arguments: Value) -> Result<()> {
        self.0.write_all(request(command, arguments).as_bytes()).await?;
        self.until(|message| message.get("return").is_some()).await
    }

    async fn until(&mut self, mut is_awaited: impl FnMut(&Value) -> bool) -> Result<()> {
        loop {
            let line = (&mut self.0).lines().next_line().await?.context("QEMU closed its monitor")?;
            let message: Value = serde_json::from_str(&line)?;
            if let Some(error) = message.get("error") {
                bail!("QEMU refused: {}", error["desc"]);
            }
            ensure!(message["data"]["status"] != "failed", "QEMU could not move the guest's state");
            if is_awaited(&message) {
                return Ok(());
            }
        }
    }
}

fn request(command: &str, arguments: Value) -> String {
    format!("{}\n", json!({"execute": command, "arguments": arguments}))
}
