//! Plants what a confined process must not reach, and a probe that tries. The unit tests use this too.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Planted {
    pub folder: PathBuf,
    pub probe: PathBuf,
    _sockets: ([UnixListener; 3], UnixDatagram, TcpListener, UdpSocket),
}

impl Planted {
    /// The probe is `bin/<name>` in `folder`.
    pub fn new(folder: &Path, name: &str) -> Self {
        for inner in ["bin", "served", "vm"] {
            fs::create_dir(folder.join(inner)).unwrap();
        }
        for file in ["secret", "doomed", "long", "served/file"] {
            fs::write(folder.join(file), "planted").unwrap();
        }
        let text = folder.to_str().unwrap();
        let streams = [
            UnixListener::bind(folder.join("agent.sock")),
            UnixListener::bind(folder.join("vm/own.sock")),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(text).unwrap()),
        ];
        let datagrams = UnixDatagram::bind(folder.join("log.sock")).unwrap();
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let script = include_str!("probe.pl")
            .replace("@FOLDER@", text)
            .replace("@TCP@", &tcp.local_addr().unwrap().port().to_string())
            .replace("@UDP@", &udp.local_addr().unwrap().port().to_string());
        let (source, probe) = (folder.join("probe.pl"), folder.join("bin").join(name));
        fs::write(&source, script).unwrap();
        // A file that this process wrote could still be open in another test's fork, and so too busy to run.
        assert!(Command::new("install").arg(source).arg(&probe).status().unwrap().success());
        Self { folder: folder.into(), probe, _sockets: (streams.map(Result::unwrap), datagrams, tcp, udp) }
    }

    /// Arguments for `sh` that run what follows them with the secret open as descriptor 9.
    pub fn leaking_a_descriptor(&self) -> [String; 3] {
        ["-c".into(), r#"exec "$@" 9<"$0""#.into(), self.folder.join("secret").display().to_string()]
    }

    /// The control. It damages what was planted, so it comes last.
    pub fn assert_all_is_in_reach_unconfined(&self) {
        let mut command = Command::new("/bin/sh");
        command.args(self.leaking_a_descriptor()).arg(&self.probe).env_clear().env("KEY", "made-up");
        let output = command.current_dir(self.folder.join("vm")).stdin(Stdio::null()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(report.ends_with(&format!("; tried {}\n", reached(&report).len())), "{report}");
    }
}

/// The names of the tries that worked.
#[track_caller]
pub fn reached(output: &str) -> Vec<&str> {
    let report = output.split_once("reached:").and_then(|(_, rest)| rest.split_once(';'));
    report.unwrap_or_else(|| panic!("the probe did not report:\n{output}")).0.split_whitespace().collect()
}
