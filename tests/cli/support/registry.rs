//! A real container registry on loopback, which wants a login.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Child;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::json;

use super::image::{Image, MANIFEST};
use super::{Sandbox, eventually, setting};

pub const PASSWORD: &str = "registry-password-5d1e8c";

pub struct Registry {
    pub address: String,
    folder: PathBuf,
    server: Child,
}

impl Registry {
    pub fn start(sandbox: &Sandbox) -> Self {
        let folder = sandbox.root.join("registry");
        fs::create_dir(&folder).unwrap();
        sandbox.sh(&format!("htpasswd -Bbc ../registry/logins me {PASSWORD}"));
        let config = json!({
            "version": "0.1",
            "http": {"addr": "127.0.0.1:0"},
            "storage": {"filesystem": {"rootdirectory": folder}},
            "auth": {"htpasswd": {"realm": "tests", "path": folder.join("logins")}},
        });
        fs::write(folder.join("config.yml"), config.to_string()).unwrap();
        let log = File::create(folder.join("log")).unwrap();
        let mut command = sandbox.command(setting("REGISTRY").unwrap_or("docker-registry".into()));
        command.arg("serve").arg(folder.join("config.yml")).current_dir("/");
        command.stdout(log.try_clone().unwrap()).stderr(log);
        // SAFETY: the closure makes one system call, as the time between fork and exec demands.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        let mut server = command.spawn().unwrap();

        let log = || fs::read_to_string(folder.join("log")).unwrap();
        let address = || Some(log().split_once("listening on ")?.1.split_once('"')?.0.to_owned());
        assert!(eventually(|| address().is_some() || server.try_wait().unwrap().is_some()));
        let address = address().unwrap_or_else(|| panic!("the registry did not start:\n{}", log()));
        Self { address, folder, server }
    }

    /// As `docker login` does.
    pub fn log_in(&self, sandbox: &Sandbox, password: &str) {
        fs::create_dir_all(sandbox.home.join(".docker")).unwrap();
        let config = json!({"auths": {&self.address: {"auth": login(password)}}});
        fs::write(sandbox.home.join(".docker/config.json"), config.to_string()).unwrap();
    }

    /// Returns the image's reference.
    pub fn push(&self, name: &str, image: &Image) -> String {
        for (digest, blob) in &image.blobs {
            let reply = self.send("POST", &format!("/v2/{name}/blobs/uploads/"), b"");
            let upload = reply.lines().find_map(|line| line.strip_prefix("Location: ")).unwrap();
            self.send("PUT", &format!("{}&digest={digest}", &upload[upload.find("/v2/").unwrap()..]), blob);
        }
        self.send("PUT", &format!("/v2/{name}/manifests/1"), image.manifest.to_string().as_bytes());
        format!("{}/{name}:1", self.address)
    }

    /// Changes one byte in the registry's storage. A second call changes it back.
    pub fn corrupt(&self, digest: &str) {
        let digits = &digest["sha256:".len()..];
        let path =
            self.folder.join(format!("docker/registry/v2/blobs/sha256/{}/{digits}/data", &digits[..2]));
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
    }

    fn send(&self, method: &str, path: &str, body: &[u8]) -> String {
        let kind = if path.contains("/manifests/") { MANIFEST } else { "application/octet-stream" };
        let head = format!(
            "{method} {path} HTTP/1.0\r\nHost: {}\r\nAuthorization: Basic {}\r\n\
             Content-Type: {kind}\r\nContent-Length: {}\r\n\r\n",
            self.address,
            login(PASSWORD),
            body.len()
        );
        let (mut connection, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        connection.write_all(&[head.as_bytes(), body].concat()).unwrap();
        connection.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.0 20"), "{reply}");
        reply
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

pub fn login(password: &str) -> String {
    BASE64_STANDARD.encode(format!("me:{password}"))
}
