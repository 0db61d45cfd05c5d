fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=wayfold");
    let descriptors = protox::compile(["wayfold/v1/event.proto", "wayfold/feed/feed.proto"], ["."])?;
    Ok(prost_build::Config::new().compile_fds(descriptors)?)
}
