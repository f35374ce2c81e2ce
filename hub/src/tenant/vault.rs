//! Secrets at rest: AES-256-GCM under a data key that the KEK wraps.

use std::collections::BTreeMap;

use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest, hmac,
    rand::{SecureRandom, SystemRandom},
};

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the operating system has randomness");
    bytes
}

/// Each part is prefixed with its length, so that different parts never give the same input.
pub fn hash_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// A KEK or a data key.
#[derive(Clone)]
pub struct Key(LessSafeKey);

impl Key {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        UnboundKey::new(&AES_256_GCM, bytes).ok().map(|key| Self(LessSafeKey::new(key)))
    }

    /// Returns the nonce, the ciphertext and the tag. It opens only with the same `context`.
    pub fn seal(&self, context: &[u8], plain: &[u8]) -> Vec<u8> {
        let nonce = random::<NONCE_LEN>();
        let mut sealed = plain.to_vec();
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut sealed)
            .expect("a secret is far below AES-GCM's limit");
        [&nonce[..], &sealed].concat()
    }

    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk()?;
        let mut buffer = sealed.to_vec();
        let plain =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), &mut buffer);
        Some(plain.ok()?.to_vec())
    }
}

/// The unwrapped data keys. Sealed bytes begin with their key's id, and the newest key seals.
pub struct Vault {
    keys: BTreeMap<i32, Key>,
    /// Comes from the first data key, so that a hash stays the same for as long as the database lives.
    hash_key: hmac::Key,
}

impl Vault {
    /// `None` if there is no key, or one has the wrong length.
    pub fn new(data_keys: &BTreeMap<i32, Vec<u8>>) -> Option<Self> {
        let first = hmac::Key::new(hmac::HMAC_SHA256, data_keys.first_key_value()?.1);
        let hash_key = hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&first, b"hashes").as_ref());
        let keys = data_keys.iter().map(|(id, bytes)| Some((*id, Key::new(bytes)?)));
        Some(Self { keys: keys.collect::<Option<_>>()?, hash_key })
    }

    /// Stands for these parts in an index. Without the data key, nobody can try guesses against it.
    pub fn hash(&self, parts: &[&str]) -> i64 {
        let tag = hmac::sign(&self.hash_key, parts.join("\0").as_bytes());
        i64::from_be_bytes(*tag.as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
    }

    /// `owner` names whose secret it is, so sealed bytes copied to another row do not open.
    pub fn seal(&self, owner: &[&str], plain: &[u8]) -> Vec<u8> {
        let (id, key) = self.keys.last_key_value().expect("a vault is made with a key");
        [&id.to_be_bytes()[..], &key.seal(owner.join("\0").as_bytes(), plain)].concat()
    }

    pub fn open(&self, owner: &[&str], sealed: &[u8]) -> Option<Vec<u8>> {
        let (id, sealed) = sealed.split_first_chunk()?;
        self.keys.get(&i32::from_be_bytes(*id))?.open(owner.join("\0").as_bytes(), sealed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_for_its_owner_and_key() {
        let vault = |byte| Vault::new(&[(1, vec![byte; 32])].into()).unwrap();
        let sealed = vault(1).seal(&["acme", "s1"], b"secret");
        assert_eq!(vault(1).open(&["acme", "s1"], &sealed).unwrap(), b"secret");
        assert_eq!(vault(1).open(&["other", "s1"], &sealed), None);
        assert_eq!(vault(1).open(&["acme", "s2"], &sealed), None);
        assert_eq!(vault(2).open(&["acme", "s1"], &sealed), None);
        assert_eq!(vault(1).open(&["acme", "s1"], &sealed[..9]), None);
    }
}
