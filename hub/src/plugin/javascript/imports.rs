//! What the hub does for the JavaScript engine. Each function's result depends on its arguments alone.

use jiff::{Timestamp, tz::TimeZone};
use ring::{digest, hmac};
use wasmtime::{Caller, Engine, Extern, Linker, Result, Trap, bail, format_err};

use super::memory::{self, MODULE};
use crate::plugin::{limits::CallState, wit::log::Host};

/// About the instructions that hashing one byte takes.
const FUEL_FOR_A_BYTE: u64 = 16;

type Guest<'a> = Caller<'a, CallState>;

pub fn linker(engine: &Engine) -> Result<Linker<CallState>> {
    let mut linker = Linker::new(engine);
    linker.func_wrap(MODULE, "reply", reply)?;
    linker.func_wrap(MODULE, "log", log)?;
    linker.func_wrap(MODULE, "digest", hash)?;
    linker.func_wrap(MODULE, "zone-offset", zone_offset)?;
    Ok(linker)
}

/// Some bytes of the engine's memory.
fn bytes<'a>(guest: &'a mut Guest, at: u32, length: u32) -> Result<&'a mut [u8]> {
    let memory = guest.get_export(memory::NAME).and_then(Extern::into_memory);
    let range = at as usize..at as usize + length as usize;
    memory
        .and_then(|memory| memory.data_mut(guest).get_mut(range))
        .ok_or_else(|| Trap::MemoryOutOfBounds.into())
}

/// As [`bytes`], for what the hub copies.
fn output<'a>(guest: &'a mut Guest, at: u32, length: u32) -> Result<&'a mut [u8]> {
    let limit = guest.data().output_bytes;
    if length as usize > limit {
        bail!("its output or a line of its log is over the limit of {limit} bytes");
    }
    bytes(guest, at, length)
}

fn reply(mut guest: Guest, is_ok: u32, at: u32, length: u32) -> Result<()> {
    let bytes = output(&mut guest, at, length)?;
    let reply =
        if is_ok != 0 { Ok(bytes.to_vec()) } else { Err(String::from_utf8_lossy(bytes).into_owned()) };
    guest.data_mut().reply = Some(reply);
    Ok(())
}

fn log(mut guest: Guest, at: u32, length: u32) -> Result<()> {
    let line = String::from_utf8_lossy(output(&mut guest, at, length)?).into_owned();
    guest.data_mut().write(line)
}

/// The output's length chooses the algorithm. A key at the address 0 is none, and gives a plain hash.
fn hash(
    mut guest: Guest,
    data_at: u32,
    data_length: u32,
    key_at: u32,
    key_length: u32,
    output_at: u32,
    output_length: u32,
) -> Result<()> {
    let cost = FUEL_FOR_A_BYTE * (u64::from(data_length) + u64::from(key_length));
    guest.set_fuel(guest.get_fuel()?.checked_sub(cost).ok_or(Trap::OutOfFuel)?)?;

    let algorithm = [hmac::HMAC_SHA256, hmac::HMAC_SHA512]
        .into_iter()
        .find(|algorithm| algorithm.digest_algorithm().output_len() == output_length as usize)
        .ok_or_else(|| format_err!("no hash has {output_length} bytes"))?;
    let key = match key_at {
        0 => None,
        _ => Some(hmac::Key::new(algorithm, bytes(&mut guest, key_at, key_length)?)),
    };
    let data = bytes(&mut guest, data_at, data_length)?;
    let result = match key {
        Some(key) => hmac::sign(&key, data).as_ref().to_vec(),
        None => digest::digest(algorithm.digest_algorithm(), data).as_ref().to_vec(),
    };
    bytes(&mut guest, output_at, output_length)?.copy_from_slice(&result);
    Ok(())
}

/// In seconds, or NaN if there is no such zone. The zones are built into the hub, so all replicas agree.
fn zone_offset(mut guest: Guest, at: u32, length: u32, milliseconds: f64) -> Result<f64> {
    let name = str::from_utf8(bytes(&mut guest, at, length)?).ok();
    let zone = name.and_then(|name| TimeZone::get(name).ok()).filter(|zone| !zone.is_unknown());
    let time = Timestamp::from_second((milliseconds / 1000.0).floor() as i64)?;
    Ok(zone.map_or(f64::NAN, |zone| zone.to_offset(time).seconds().into()))
}
