//! Compiles the protocol buffer schemas, without `protoc`.

use std::error::Error;
use std::path::Path;

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schemas");
    let mut schemas = Vec::new();
    for entry in std::fs::read_dir("schemas")? {
        schemas.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|kind| kind == "proto")));
    }
    schemas.sort();
    let descriptors = protox::compile(schemas, ["schemas"])?;
    // Text-format messages are parsed by their descriptors.
    std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    prost_build::Config::new().btree_map(["."]).enable_type_names().compile_fds(descriptors)?;
    Ok(())
}
