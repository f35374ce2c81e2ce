//! The case of thousands of HTTPS hosts, each with a loopback address and a certificate of its own.

use std::net::Ipv4Addr;

use hub_tests::Authority;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256,
    PKCS_ECDSA_P384_SHA384,
};

use crate::{
    Bench,
    receiver::Receiver,
    rig::{Plan, Rig},
    spread::by_type,
};

/// TLS clients keep sessions by host name, so hosts that differed only in their port would share them.
const FIRST_HOST: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

/// A receiver with this many hosts, and a hub that trusts their CA. The hosts' key is P-256 and the CA's is
/// P-384, as is usual for ECDSA certificates.
fn with_hosts(count: usize) -> Plan {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "benchmark CA");
    let [issuers_key, key] =
        [&PKCS_ECDSA_P384_SHA384, &PKCS_ECDSA_P256_SHA256].map(|kind| KeyPair::generate_for(kind).unwrap());
    let (issuer, mut receiver) =
        (CertifiedIssuer::self_signed(params, issuers_key).unwrap(), Receiver::default());
    for address in (FIRST_HOST.to_bits()..).take(count).map(Ipv4Addr::from_bits) {
        let signed = CertificateParams::new([address.to_string()]).unwrap().signed_by(&key, &issuer).unwrap();
        let host = Authority { ca: issuer.pem(), certificate: signed.pem(), key: key.serialize_pem() };
        receiver.listen(address, Some(host.acceptor()));
    }
    Plan { receiver: Some(receiver), settings: vec![("SINK_CA_CERT", issuer.pem())], ..Plan::default() }
}

impl Bench {
    pub async fn hosts(&mut self) {
        let (load, count) = (self.steady_load(300), self.sized(3000));
        let one = self.steady(&Rig::serving_with(with_hosts(1), &load).await, &load).await;
        let (rig, load) = (Rig::start(with_hosts(count)).await, load.spread("type", count));
        rig.subscribe_each(&rig.hub, count, by_type, &load.sample.data).await;
        let many = self.steady(&rig, &load).await;
        self.report.latency("hosts", &many, ("one host", &one), 150.0);
    }
}
