//! Besides what it checks, this makes `cargo test` build the binary that the end-to-end tests run.

#[test]
fn it_prints_its_version() {
    let output =
        std::process::Command::new(env!("CARGO_BIN_EXE_streaming-hub")).arg("--version").output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        format!("streaming-hub {}\n", env!("CARGO_PKG_VERSION"))
    );
}
