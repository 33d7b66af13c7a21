//! The host's side of the conversation with a guest, which may lie, stall or vanish at any point.

use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use futures::future::{LocalBoxFuture, maybe_done};
use futures::stream::{self, LocalBoxStream};
use futures::{FutureExt, StreamExt};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};
use yolo_protocol::control::{Control, MAX_MESSAGE_BYTES};
use yolo_protocol::link::{Acceptor, Acceptors, MAX_STREAMS, Stream};
use yolo_protocol::message::{
    Artefacts, Collect, Collected, Exec, Exit, Prepare, Reply, Request, Sealed, VERSION, Wanted, Workspace,
};

use super::machine::Machine;
use super::share::{self, Root};
use super::snapshot::Snapshot;
use super::{Size, Started, VmFolder, Vmm, initramfs};
use crate::config::units::show_size;
use crate::error::Problem;
use crate::host::Host;

const PREPARE_PATIENCE: Duration = Duration::from_secs(300);
/// From asking the command to stop, or from its exit, to the end of its output.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
const COLLECT_PATIENCE: Duration = Duration::from_secs(30 * 60);
/// A guest's clock stands still while the host sleeps.
const CLOCK_INTERVAL: Duration = Duration::from_secs(2);
const CHUNK_BYTES: usize = 64 << 10;

/// Takes a command's output as it arrives.
pub trait Sink {
    async fn stdout(&self, bytes: &[u8]);
    async fn stderr(&self, bytes: &[u8]);
    /// The command is ending, so what is left must be taken without waiting for anyone.
    fn hurry(&self);
}

/// All that a command is connected to.
pub struct Stdio<'a, S> {
    pub input: Box<dyn AsyncRead + Unpin + 'a>,
    pub output: &'a S,
    /// Serves one connection to its end.
    pub gateway: &'a dyn Fn(Stream) -> LocalBoxFuture<'a, ()>,
    /// The loopback addresses that are to lead to the host's from now on.
    pub forwards: LocalBoxStream<'a, SocketAddr>,
}

pub struct Guest {
    machine: Machine,
    control: Control<Request, Reply>,
    streams: Acceptors,
    is_idle: bool,
    /// Last, so that it is removed after the processes that use it have ended.
    folder: Rc<VmFolder>,
}

impl Guest {
    pub(super) async fn boot(
        host: &Host,
        vmm: &dyn Vmm,
        folder: &Rc<VmFolder>,
        roots: &[Root],
        size: Size,
        from: Option<Snapshot>,
        patience: Duration,
    ) -> Result<Self> {
        let share = share::spawn(host, folder, roots)?;
        let Started { process, link } =
            vmm.start(folder, size.cpus.unwrap_or(vmm.default_cpus()), size.memory, from)?;
        let mut machine = Machine::new(process, share);
        let greet = async {
            let mut streams = Acceptors::new(link.await?);
            let mut control = Control::new(streams.control.accept().await.map_err(link_error)?);
            let Reply::Hello { version } = receive(&mut control).await? else { bail!(OUT_OF_TURN) };
            let mismatch = format!("yolo is version {VERSION}, but yolo-guest is {version}");
            ensure!(version == VERSION, Problem::failure(mismatch, initramfs::REINSTALL));
            Ok((control, streams))
        };
        match machine.during(within(patience, "boot", greet)).await {
            Ok((control, streams)) => {
                Ok(Self { machine, control, streams, is_idle: true, folder: folder.clone() })
            }
            Err(error) => Err(explain(machine, error)
                .await
                .context(format!("{} cannot boot the guest", vmm.describe()))),
        }
    }

    /// Ends the VM after `error`, and adds what its console said.
    pub async fn explain(self, error: anyhow::Error) -> anyhow::Error {
        let breach = self.streams.breach.get().map(|breach| anyhow!(breach.clone()));
        explain(self.machine, breach.unwrap_or(error)).await
    }

    pub async fn prepare(&mut self, workspace: Workspace) -> Result<()> {
        let (mut entropy, layers) = ([0; 32], self.folder.layers().collect());
        getrandom::fill(&mut entropy)?;
        let prepare = Request::Prepare(Prepare { clock: SystemTime::now(), entropy, workspace, layers });
        ensure!(
            self.ask(prepare, PREPARE_PATIENCE, "mount the workspace").await? == Reply::Prepared,
            OUT_OF_TURN
        );
        Ok(())
    }

    /// Has the guest make its system out of an image's layers.
    pub async fn unpack(&mut self, layers: usize) -> Result<()> {
        ensure!(
            self.ask(Request::Unpack(layers), COLLECT_PATIENCE, "unpack the image").await? == Reply::Unpacked,
            OUT_OF_TURN
        );
        Ok(())
    }

    /// Has the guest make its scratch disk into a layer.
    pub async fn seal(&mut self) -> Result<Sealed> {
        match self.ask(Request::Seal, COLLECT_PATIENCE, "finish the layer").await? {
            Reply::Sealed(sealed) => Ok(sealed),
            _ => bail!(OUT_OF_TURN),
        }
    }

    async fn ask(&mut self, request: Request, patience: Duration, goal: &str) -> Result<Reply> {
        let control = &mut self.control;
        let conversation = async {
            send(control, request).await?;
            receive(control).await
        };
        self.machine.during(within(patience, goal, conversation)).await
    }

    /// Runs a command to its end. When `stop` is ready first, the command is ended early.
    pub async fn exec(
        &mut self,
        exec: Exec,
        stdio: Stdio<'_, impl Sink>,
        stop: impl Future<Output = ()>,
    ) -> Result<Exit> {
        let Self { machine, control, streams, .. } = self;
        let Stdio { mut input, output, gateway, mut forwards } = stdio;
        let feed = async {
            let mut stream = streams.stdin.accept().await?;
            let _ = tokio::io::copy(&mut input, &mut stream).await;
            stream.shutdown().await
        };
        let connections =
            stream::unfold(&mut streams.gateway, async |queue| Some((queue.accept().await.ok()?, queue)));
        // A stream that the guest has reset may still be served for a while.
        let forward = connections.for_each_concurrent(MAX_STREAMS, gateway);
        let stdout = drain(&mut streams.stdout, async |bytes| output.stdout(bytes).await);
        let stderr = drain(&mut streams.stderr, async |bytes| output.stderr(bytes).await);
        let mut drained = pin!(maybe_done(async { tokio::join!(stdout, stderr) }));

        let conversation = async {
            let exit = async {
                within(PREPARE_PATIENCE, "take the command", send(control, Request::Exec(exec))).await?;
                let mut stop = pin!(stop);
                let reply = loop {
                    let news = tokio::select! {
                        biased;
                        reply = receive(control) => break Some(reply?),
                        () = &mut stop => break None,
                        Some(address) = forwards.next() => Request::Forward(address),
                        () = sleep(CLOCK_INTERVAL) => Request::Clock(SystemTime::now()),
                    };
                    within(STOP_PATIENCE, "take a message", send(control, news)).await?;
                };
                output.hurry();
                let stopped = async {
                    send(control, Request::Stop).await?;
                    receive(control).await
                };
                match reply {
                    Some(reply) => Ok(reply),
                    None => within(STOP_PATIENCE, "stop the command", stopped).await,
                }
            };
            let background =
                async { tokio::join!(feed, forward, drained.as_mut(), std::future::pending::<()>()) };
            let reply = tokio::select! {
                reply = exit => reply?,
                _ = background => unreachable!("it includes a future that never ends"),
            };
            let Reply::Exited(exit) = reply else { bail!(OUT_OF_TURN) };
            // The work matters more than output that never ends.
            tokio::select! { () = drained => (), () = sleep(STOP_PATIENCE) => () }
            Ok(exit)
        };
        machine.during(conversation).await
    }

    /// Whether the guest answered the last request for its work, and so can be asked again.
    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// Has the guest send its workspace, and stores the pack unread at `pack`.
    pub async fn collect(&mut self, request: Collect, pack: &Path, limit: ByteSize) -> Result<Collected> {
        match self.download(Request::Collect(request), pack, limit).await? {
            Reply::Collected(collected) => Ok(collected),
            _ => bail!(OUT_OF_TURN),
        }
    }

    /// Has the guest send a folder below its home folder, and stores the archive unread at `archive`.
    pub async fn archive(&mut self, folder: &str, archive: &Path, limit: ByteSize) -> Result<()> {
        ensure!(
            self.download(Request::Archive(folder.into()), archive, limit).await? == Reply::Archived,
            OUT_OF_TURN
        );
        Ok(())
    }

    /// Has the guest send the files that the user wants kept, and stores their contents unread at `contents`.
    pub async fn artefacts(&mut self, wanted: Wanted, contents: &Path) -> Result<Artefacts> {
        let limit = ByteSize(wanted.most_bytes);
        match self.download(Request::Artefacts(wanted), contents, limit).await? {
            Reply::Artefacts(artefacts) => Ok(artefacts),
            _ => bail!(OUT_OF_TURN),
        }
    }

    async fn download(&mut self, request: Request, target: &Path, limit: ByteSize) -> Result<Reply> {
        let Self { machine, control, streams, is_idle, .. } = self;
        *is_idle = false;
        let conversation = async {
            send(control, request).await?;
            let stream = streams.pack.accept().await.map_err(link_error)?;
            store(stream, target, limit).await?;
            let reply = control.receive().await.map_err(link_error)?;
            *is_idle = true;
            unless_failed(reply)
        };
        machine.during(within(COLLECT_PATIENCE, "send its work", conversation)).await
    }
}

const OUT_OF_TURN: &str = "the guest answered out of turn";

async fn explain(machine: Machine, error: anyhow::Error) -> anyhow::Error {
    let problem = Problem::of(&error);
    Problem { message: problem.message.clone() + &machine.last_words().await, ..problem }.into()
}

async fn within<T>(patience: Duration, goal: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("the guest did not {goal} within {}", humantime::format_duration(patience));
    timeout(patience, work).map(|result| result.map_err(late)?).await
}

fn link_error(error: std::io::Error) -> anyhow::Error {
    match error.kind() {
        std::io::ErrorKind::InvalidData => anyhow!(
            "the guest sent a message that is malformed, or over the limit of {} MiB",
            MAX_MESSAGE_BYTES >> 20
        ),
        std::io::ErrorKind::InvalidInput => anyhow!("the command and its variables are too long to send"),
        _ => anyhow!("the VM stopped"),
    }
}

async fn send(control: &mut Control<Request, Reply>, request: Request) -> Result<()> {
    control.send(&request).await.map_err(link_error)
}

async fn receive(control: &mut Control<Request, Reply>) -> Result<Reply> {
    unless_failed(control.receive().await.map_err(link_error)?)
}

fn unless_failed(reply: Reply) -> Result<Reply> {
    match reply {
        Reply::Failed(reason) => bail!("in the guest: {}", crate::text::headline(&reason, 500)),
        reply => Ok(reply),
    }
}

/// An error ends the output early. It means that the link is gone, which the conversation reports.
async fn drain(streams: &mut Acceptor, take: impl AsyncFn(&[u8])) -> std::io::Result<()> {
    let mut stream = streams.accept().await?;
    let mut chunk = vec![0; CHUNK_BYTES];
    while let count @ 1.. = stream.read(&mut chunk).await? {
        take(&chunk[..count]).await;
    }
    Ok(())
}

async fn store(stream: Stream, path: &Path, limit: ByteSize) -> Result<()> {
    let mut file = File::create(path).await.with_context(|| format!("cannot create {}", path.display()))?;
    let mut capped = BufReader::with_capacity(CHUNK_BYTES, stream.take(limit.0 + 1));
    let size = tokio::io::copy_buf(&mut capped, &mut file).await.context("cannot store the result")?;
    ensure!(size <= limit.0, "what the guest sent is over the limit of {}", show_size(limit));
    Ok(file.flush().await?)
}
