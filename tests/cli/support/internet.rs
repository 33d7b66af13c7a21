//! A small internet for one test, in a network namespace of its own: public addresses, a name server, a
//! company's certificate authority and its proxy.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use super::server::{Asked, Reply, Server};
use super::{Sandbox, Start, setting};

const ENTER: &str = r#"PATH=$PATH:/usr/sbin; ip link set lo up; ip address add 198.51.100.1/24 dev lo
    mount --bind "$0" /etc/resolv.conf; exec "$@""#;

pub struct Internet {
    authority: CertifiedIssuer<'static, KeyPair>,
    names: Arc<Mutex<Vec<(String, Ipv4Addr)>>>,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Internet {
    /// Runs the calling test again inside the namespace, where this calls `test`.
    pub fn enter(test: impl FnOnce(Self)) {
        if setting("INSIDE").is_some() {
            return test(Self::start());
        }
        let sandbox = Sandbox::new();
        sandbox.sh("echo nameserver 127.0.0.1 > resolv.conf");
        let mut again = Command::new("unshare");
        // In a user namespace, root could not enter the cache, which is another user's.
        let namespaces = if rustix::process::geteuid().is_root() { "-nm" } else { "-Urnm" };
        again
            .args([namespaces, "sh", "-ec", ENTER])
            .arg(sandbox.repo.join("resolv.conf"))
            .arg(std::env::current_exe().unwrap());
        again.args(["--exact", thread::current().name().unwrap()]).env("YOLO_TEST_INSIDE", "1");
        again.finish().expect(0).prints("1 passed");
    }

    fn start() -> Self {
        let mut own = CertificateParams::default();
        own.distinguished_name.push(DnType::CommonName, "the company");
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
        let internet = Self { authority, names: Arc::default(), asked: Arc::default() };
        let (socket, names, asked) =
            (UdpSocket::bind("127.0.0.1:53").unwrap(), internet.names.clone(), internet.asked.clone());
        thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut query) {
                let query = Packet::parse(&query[..length]).unwrap();
                let (question, mut reply) = (query.questions[0].clone(), Packet::new_reply(query.id()));
                reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
                asked.lock().unwrap().push(question.qname.to_string());
                match names.lock().unwrap().iter().find(|(name, _)| *name == question.qname.to_string()) {
                    None => *reply.rcode_mut() = RCODE::NameError,
                    Some(_) if question.qtype != QTYPE::TYPE(TYPE::A) => {}
                    Some(&(_, address)) => reply.answers.push(ResourceRecord::new(
                        question.qname.clone(),
                        CLASS::IN,
                        0,
                        RData::A(address.into()),
                    )),
                }
                reply.questions.push(question);
                socket.send_to(&reply.build_bytes_vec().unwrap(), client).unwrap();
            }
        });
        internet
    }

    pub fn certificate(&self) -> String {
        self.authority.pem()
    }

    /// The names that anyone has looked up, each once.
    pub fn lookups(&self) -> String {
        let names = self.asked.lock().unwrap().iter().cloned().collect::<std::collections::BTreeSet<_>>();
        Vec::from_iter(names).join(" ")
    }

    /// An HTTPS server, under the company's authority.
    pub fn site(
        &self,
        name: &str,
        address: &str,
        answer: impl Fn(&Asked) -> Reply + Send + Sync + 'static,
    ) -> Arc<Server> {
        self.names.lock().unwrap().push((name.into(), address.parse().unwrap()));
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new([name.into()]).unwrap().signed_by(&key, &self.authority).unwrap();
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(
            vec![certificate.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        );
        Server::start(&format!("{address}:443"), Some(Arc::new(tls.unwrap()).into()), answer)
    }

    /// Starts a proxy that wants a login, and is the only way to the names under `.outside.test`, which it
    /// takes for `address`. Returns its URL.
    pub fn proxy(&self, address: &'static str) -> String {
        self.names.lock().unwrap().retain(|(name, _)| !name.ends_with(".outside.test"));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://user:password@{}", listener.local_addr().unwrap());
        let tunnel = move |mut client: TcpStream| -> io::Result<u64> {
            let head = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect::<String>();
            let port =
                head.split_once(".outside.test:").filter(|_| head.contains("Basic dXNlcjpwYXNzd29yZA=="));
            let port =
                port.and_then(|(_, rest)| rest.split(' ').next()).ok_or(io::ErrorKind::PermissionDenied)?;
            let mut server = TcpStream::connect(format!("{address}:{port}"))?;
            // A server that speaks first can be heard in the same packet.
            let mut greeting = String::new();
            if port == "22" {
                BufReader::new(&server).read_line(&mut greeting)?;
            }
            client.write_all(format!("HTTP/1.1 200 OK\r\n\r\n{greeting}").as_bytes())?;
            let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(&mut server, &mut client)
        };
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || tunnel(client))))
        });
        url
    }
}
