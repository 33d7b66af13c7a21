//! A real Gitea on loopback, with an owner, a reviewer who can write, and a stranger.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Gitea {
    /// Without a slash at the end.
    pub url: String,
    /// The token of the user `owner`, who is no admin of the site.
    pub token: String,
    /// The token of `reviewer`, who can write to each repository.
    pub reviewer_token: String,
    /// The token of `stranger`, who can only read and comment.
    pub stranger_token: String,
    server: Child,
}

impl Gitea {
    /// Runs the program that `YOLO_TEST_GITEA` names, with all of its files in `folder`.
    pub fn start(folder: &Path) -> Self {
        fs::create_dir_all(folder.join("home")).unwrap();
        configure(folder, 0);
        run(gitea(folder).arg("migrate"));
        let [token, reviewer_token, stranger_token] =
            ["owner", "reviewer", "stranger"].map(|name| create_user(folder, name));

        // Gitea cannot report a port that it chose, so one is picked as late as possible.
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        configure(folder, port);
        let log = File::create(folder.join("log.txt")).unwrap();
        let mut command = gitea(folder);
        command.arg("web").stdout(log.try_clone().unwrap()).stderr(log).process_group(0);
        // SAFETY: the closure makes one system call, as the time between fork and exec demands.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        let (url, server) = (format!("http://127.0.0.1:{port}"), command.spawn().unwrap());
        let mut gitea = Self { url, token, reviewer_token, stranger_token, server };

        let deadline = Instant::now() + PATIENCE;
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let is_starting = gitea.server.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(
                is_starting,
                "Gitea did not start:\n{}",
                fs::read_to_string(folder.join("log.txt")).unwrap()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
        gitea
    }

    /// An empty public repository of `owner`'s, whose default branch is `main`. Returns its clone URL.
    pub fn create_repository(&self, name: &str) -> String {
        self.api(&self.token, "POST", "/user/repos", json!({"name": name, "default_branch": "main"}));
        let reviewer = format!("/repos/owner/{name}/collaborators/reviewer");
        self.api(&self.token, "PUT", &reviewer, json!({"permission": "write"}));
        format!("{}/owner/{name}.git", self.url)
    }

    /// `path` follows `/api/v1`, and `Value::Null` is no body. Panics unless the request succeeds.
    pub fn api(&self, token: &str, method: &str, path: &str, body: Value) -> Value {
        let address = self.url.trim_start_matches("http://");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        // HTTP/1.0 gets a reply that is not chunked and ends with the connection.
        let request = format!(
            "{method} /api/v1/{} HTTP/1.0\r\nHost: {address}\r\nAuthorization: token {token}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            path.trim_start_matches('/'),
            body.len()
        );
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.0 2"), "{method} {path} gave:\n{reply}");
        if body.is_empty() { Value::Null } else { serde_json::from_str(body).unwrap() }
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        // Until the server is reaped, its id cannot be another process's.
        if matches!(self.server.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.server), Signal::KILL);
            let _ = self.server.wait();
        }
    }
}

fn gitea(folder: &Path) -> Command {
    let program = std::env::var_os("YOLO_TEST_GITEA");
    let mut command = Command::new(program.expect("set YOLO_TEST_GITEA; scripts/install-gitea provides one"));
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", folder.join("home"));
    command.env("USER", "gitea").env("GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT", "true");
    command.current_dir(folder).stdin(Stdio::null());
    command.arg("--work-path").arg(folder).arg("--config").arg(folder.join("app.ini"));
    command
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    stdout
}

/// Returns the user's token.
fn create_user(folder: &Path, name: &str) -> String {
    let mut command = gitea(folder);
    command.args(["admin", "user", "create", "--username", name, "--email", &format!("{name}@example.test")]);
    let output = run(command.args(["--random-password", "--must-change-password=false", "--access-token"]));
    let is_token = |word: &&str| word.len() == 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    output.split_whitespace().find(is_token).unwrap_or_else(|| panic!("no token in:\n{output}")).into()
}

/// Nothing here reaches beyond loopback.
fn configure(folder: &Path, port: u16) {
    let settings = format!(
        "[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n\
         DISABLE_SSH = true\nOFFLINE_MODE = true\nLFS_START_SERVER = true\n\
         [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 20000\n\
         [security]\nINSTALL_LOCK = true\n\
         [actions]\nENABLED = false\n\
         [cron.update_checker]\nENABLED = false\n\
         [log]\nLEVEL = Warn\n"
    );
    fs::write(folder.join("app.ini"), settings).unwrap();
}
