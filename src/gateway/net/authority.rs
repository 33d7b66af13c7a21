//! The certificate authority of one run. Its key never leaves this process, and only guests trust it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use url::Host;

const MAX_CACHED_HOSTS: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    servers: RefCell<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut own = named("yolo's gateway", Vec::new())?;
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(own, KeyPair::generate()?)?,
            servers: RefCell::default(),
        })
    }

    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    pub fn server_for(&self, host: &Host) -> Result<Arc<ServerConfig>> {
        let mut servers = self.servers.borrow_mut();
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        let names = match host {
            Host::Domain(name) if name == "localhost" => vec![name.clone(), "127.0.0.1".into(), "::1".into()],
            Host::Ipv6(address) => vec![address.to_string()],
            host => vec![host.to_string()],
        };
        let (mut leaf, key) = (named("a host behind yolo's gateway", names)?, KeyPair::generate()?);
        // Python's strict checks demand these.
        leaf.use_authority_key_identifier_extension = true;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![leaf.signed_by(&key, &self.issuer)?.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut server = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.into())?;
        server.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        if servers.len() == MAX_CACHED_HOSTS {
            servers.clear();
        }
        Ok(servers.entry(host.clone()).or_insert(server.into()).clone())
    }
}

fn named(subject: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut certificate = CertificateParams::new(hosts)?;
    certificate.distinguished_name.push(DnType::CommonName, subject);
    Ok(certificate)
}
