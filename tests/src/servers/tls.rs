//! A certificate authority that only the lab trusts.

use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivatePkcs8KeyDer;

pub struct Authority {
    pub certificate: String,
    pub server: Arc<ServerConfig>,
}

#[expect(deprecated, reason = "the lab needs no post-quantum key exchange, and ring builds quickly")]
pub fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

pub static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| {
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.distinguished_name.push(DnType::CommonName, "Lab authority");
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = super::model::HOSTS
        .into_iter()
        .chain(super::registries::HOSTS)
        .chain(super::code_host::HOSTS)
        .chain(["*.lab.test"])
        .map(String::from)
        .collect::<Vec<_>>();
    let leaf = CertificateParams::new(names).unwrap().signed_by(&key, &root).unwrap();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let builder = ServerConfig::builder_with_provider(provider());
    let server = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![leaf.der().clone()], key)
        .unwrap();
    Authority { certificate: root.pem(), server: Arc::new(server) }
});
