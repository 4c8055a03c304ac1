//! The session's certificate authority. It vouches only for the fronts, and its key is dropped once it has
//! signed their one certificate.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use taint_system::file::random_name;
use taint_wire::broker::Front;
use tokio_rustls::TlsAcceptor;

pub struct Authority {
    /// In DER.
    pub certificate: Vec<u8>,
    pub acceptor: TlsAcceptor,
}

#[expect(deprecated, reason = "ring builds without CMake, also for the static binary")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The first label waits for these, and rcgen's own choice of curve is many times slower.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

impl Authority {
    pub fn new(fronts: &[Front]) -> Result<Self> {
        let hosts: Vec<_> = fronts.iter().map(|front| front.host.clone()).collect();
        let subtree = |host: &String| match host.parse::<IpAddr>() {
            Ok(address) => GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
                address,
                if address.is_ipv4() { 32 } else { 128 },
            )),
            Err(_) => GeneralSubtree::DnsName(host.clone()),
        };
        let mut root = CertificateParams::default();
        root.distinguished_name.push(DnType::CommonName, format!("taint-agent session {}", random_name()));
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        root.name_constraints = Some(NameConstraints {
            permitted_subtrees: hosts.iter().map(subtree).collect(),
            excluded_subtrees: Vec::new(),
        });
        let root = CertifiedIssuer::self_signed(root, new_key()?)?;

        let (mut leaf, key) = (CertificateParams::new(hosts)?, new_key()?);
        leaf.distinguished_name.push(DnType::CommonName, "taint-agent gateway");
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&key, &root)?.der().clone()];
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut server = builder
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self { certificate: root.der().to_vec(), acceptor: Arc::new(server).into() })
    }
}
