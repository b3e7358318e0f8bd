//! Compiles the protocol buffer schemas, without `protoc`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schemas");
    let mut schemas = Vec::new();
    for entry in std::fs::read_dir("schemas")? {
        schemas.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|kind| kind == "proto")));
    }
    schemas.sort();
    prost_build::Config::new().btree_map(["."]).compile_fds(protox::compile(schemas, ["schemas"])?)?;
    Ok(())
}
