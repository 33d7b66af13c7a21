//! PID 1 of a yolo VM. It boots knowing nothing about the run, then does what the host asks.

mod boot;
mod checkout;
mod clock;
mod collect;
mod command;
mod conversation;
mod git;
mod image;
mod keep;
mod layers;
mod mounts;
mod net;
mod pressure;
mod seal;
mod stage;
mod system;
mod transport;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use yolo_protocol::link::{Opener, Purpose};
use yolo_protocol::message::{Reply, Request, VERSION};

type Control = yolo_protocol::control::Control<Reply, Request>;

fn main() -> ExitCode {
    if std::process::id() != 1 {
        eprintln!("yolo-guest runs only inside yolo's VMs. Try: yolo --help");
        return ExitCode::from(2);
    }
    if let Err(error) = boot::boot().and_then(|()| serve()) {
        eprintln!("yolo-guest: {error:#}");
    }
    rustix::fs::sync();
    let _ = rustix::system::reboot(rustix::system::RebootCommand::PowerOff);
    ExitCode::FAILURE
}

#[tokio::main(flavor = "current_thread")]
async fn serve() -> Result<()> {
    let link = Opener::new(transport::connect()?);
    let mut control = Control::new(link.open(Purpose::Control).await?);
    control.send(&Reply::Hello { version: VERSION.into() }).await?;
    let mut before = seal::Before::default();
    loop {
        let reply = match control.receive().await? {
            Request::Prepare(prepare) => workspace::prepare(&prepare).await.map(|()| Reply::Prepared),
            Request::Exec(exec) => {
                if exec.builds_layer {
                    before = seal::Before::note(&exec)?;
                }
                command::run(&exec, &link, &mut control).await.map(Reply::Exited)
            }
            Request::Unpack(layers) => image::unpack(layers).map(|()| Reply::Unpacked),
            Request::Seal => seal::seal(&before).map(Reply::Sealed),
            // These crossed the command's own exit.
            Request::Stop | Request::Forward(_) | Request::Clock(_) => continue,
            Request::Collect(collect) => collect::send(&collect, &link).await.map(Reply::Collected),
            Request::Artefacts(wanted) => keep::send(&wanted, &link).await.map(Reply::Artefacts),
            Request::Archive(folder) => conversation::send(&folder, &link).await.map(|()| Reply::Archived),
        };
        control.send(&reply.unwrap_or_else(|error| Reply::Failed(format!("{error:#}")))).await?;
    }
}
