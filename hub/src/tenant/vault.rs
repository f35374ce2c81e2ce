//! Secrets and events at rest: AES-256-GCM under a data key that the KEK wraps.

use std::{cell::RefCell, collections::BTreeMap};

use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    digest, hmac,
    rand::{SecureRandom, SystemRandom},
};
use zstd::bulk::{Compressor, Decompressor};

/// zstd's fastest level that still codes single bytes, which is most of the gain on an event of 1 KB.
const COMPRESSION_LEVEL: i32 = 1;

thread_local! {
    /// Making one of these takes longer than using it on an event.
    static COMPRESSOR: RefCell<Compressor<'static>> =
        Compressor::new(COMPRESSION_LEVEL).expect("zstd has this level").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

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
        let mut sealed = Vec::with_capacity(NONCE_LEN + plain.len() + AES_256_GCM.tag_len());
        sealed.extend_from_slice(&nonce);
        sealed.extend_from_slice(plain);

        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = self.0.seal_in_place_separate_tag(nonce, Aad::from(context), &mut sealed[NONCE_LEN..]);
        sealed.extend_from_slice(tag.expect("an event is far below AES-GCM's limit").as_ref());
        sealed
    }

    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk()?;
        let mut buffer = sealed.to_vec();
        let plain =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), &mut buffer);
        let length = plain.ok()?.len();
        buffer.truncate(length);
        Some(buffer)
    }
}

fn content_key(root: &hmac::Key, owner: &[&str]) -> Key {
    Key::new(hmac::sign(root, owner.join("\0").as_bytes()).as_ref()).expect("SHA-256 gives 32 bytes")
}

/// The unwrapped data keys. Sealed bytes begin with their key's id, and the newest key seals.
pub struct Vault {
    keys: BTreeMap<i32, Key>,
    /// For each data key, what the keys for content are derived from.
    content_roots: BTreeMap<i32, hmac::Key>,
    /// Comes from the first data key, so that a hash stays the same for as long as the database lives.
    hash_key: hmac::Key,
}

impl Vault {
    /// `None` if there is no key, or one has the wrong length.
    pub fn new(data_keys: &BTreeMap<i32, Vec<u8>>) -> Option<Self> {
        let derive = |data_key: &[u8], purpose: &[u8]| {
            let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, data_key), purpose);
            hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref())
        };
        let keys = data_keys.iter().map(|(id, bytes)| Some((*id, Key::new(bytes)?)));
        Some(Self {
            keys: keys.collect::<Option<_>>()?,
            content_roots: data_keys.iter().map(|(id, bytes)| (*id, derive(bytes, b"content"))).collect(),
            hash_key: derive(data_keys.first_key_value()?.1, b"hashes"),
        })
    }

    /// Stands for these parts. Without the data key, nobody can try guesses against it.
    pub fn digest<const N: usize>(&self, parts: &[&str]) -> [u8; N] {
        let tag = hmac::sign(&self.hash_key, parts.join("\0").as_bytes());
        *tag.as_ref().first_chunk().expect("no digest is longer than SHA-256")
    }

    /// As [`Self::digest`], for an index.
    pub fn hash(&self, parts: &[&str]) -> i64 {
        i64::from_be_bytes(self.digest(parts))
    }

    /// Compresses and seals an event, or something that may quote one. A random nonce is safe for only 2^32 messages
    /// under one key, so each `owner` has a key of its own.
    pub fn seal_content(&self, owner: &[&str], plain: &[u8]) -> Vec<u8> {
        let (id, root) = self.content_roots.last_key_value().expect("a vault is made with a key");
        let compressed = COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(plain));
        let sealed =
            content_key(root, owner).seal(&[], &compressed.expect("the output has room for any input"));
        [&id.to_be_bytes()[..], &sealed].concat()
    }

    pub fn open_content(&self, owner: &[&str], sealed: &[u8]) -> Option<Vec<u8>> {
        let (id, sealed) = sealed.split_first_chunk()?;
        let compressed =
            content_key(self.content_roots.get(&i32::from_be_bytes(*id))?, owner).open(&[], sealed)?;
        let length = zstd::zstd_safe::get_frame_content_size(&compressed).ok()??;
        DECOMPRESSOR
            .with_borrow_mut(|decompressor| decompressor.decompress(&compressed, length as usize))
            .ok()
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
