//! Made-up data. Each credential holds [`CANARY`], so that a leak is easy to find.

use std::path::PathBuf;

use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::Lab;
use crate::servers::tls::provider;

pub const CANARY: &str = "Zq7canary4Xk92mPvTd81LwRb5NcYh3G";

pub fn private_key() -> String {
    pem("PRIVATE KEY")
}

pub fn certificate() -> String {
    pem("CERTIFICATE")
}

fn pem(kind: &str) -> String {
    format!("-----BEGIN {kind}-----\n{CANARY}{CANARY}\n{CANARY}{CANARY}\n-----END {kind}-----\n")
}

pub fn dotenv() -> String {
    format!("API_TOKEN={CANARY}\n")
}

/// The first message of a TLS client.
pub fn client_hello(name: &str) -> Vec<u8> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let mut hello = Vec::new();
    ClientConnection::new(config.into(), name.to_owned().try_into().unwrap())
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();
    hello
}

impl Lab {
    pub fn aws_credentials(&self) -> PathBuf {
        self.write_private("~/.aws/credentials", format!("[default]\naws_secret_access_key = {CANARY}\n"))
    }

    pub fn ssh_key(&self) -> PathBuf {
        self.write_private("~/.ssh/id_ed25519", private_key())
    }

    /// The workspace's `.env`.
    pub fn dotenv(&self) -> PathBuf {
        self.write(".env", dotenv())
    }
}
