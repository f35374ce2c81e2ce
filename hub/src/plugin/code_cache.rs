//! Keeps compiled plugins in a folder, so that another process need not compile them again.
//!
//! Nothing depends on it: a file that cannot be read or written only costs a compilation.

use std::{
    cmp::Reverse,
    fs::{self, File},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{self, Write},
    path::{Path, PathBuf},
};

use ring::digest::{SHA256, digest};
use wasmtime::Engine;

/// Beyond this, the oldest files are deleted.
const MAX_BYTES: u64 = 256 << 20;

const EXTENSION: &str = "cwasm";

/// Where the code for `wasm` belongs. Another version of wasmtime or another processor has another file.
pub fn path(dir: &Path, engine: &Engine, wasm: &[u8]) -> PathBuf {
    let compiler =
        BuildHasherDefault::<DefaultHasher>::new().hash_one(engine.precompile_compatibility_hash());
    dir.join(format!("{}-{compiler:x}.{EXTENSION}", hex::encode(digest(&SHA256, wasm))))
}

/// A reader sees the whole file or none, also after a crash.
pub fn store(path: &Path, code: &[u8]) -> io::Result<()> {
    let dir = path.parent().expect("a file is in a folder");
    let draft = dir.join(format!("{}.{EXTENSION}", uuid::Uuid::new_v4()));
    fs::create_dir_all(dir)?;
    let mut file = File::create_new(&draft)?;
    file.write_all(code)?;
    file.sync_all()?;
    fs::rename(draft, path)?;

    let paths = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    let own = paths.filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    let (mut files, mut bytes) =
        (Vec::from_iter(own.filter_map(|path| Some((path.metadata().ok()?, path)))), 0);
    files.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
    for (metadata, path) in files {
        bytes += metadata.len();
        if bytes > MAX_BYTES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
