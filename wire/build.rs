//! Compiles the API with protox, so that no `protoc` needs to be installed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["omega/v1/store.proto", "omega/peer/v1/peer.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .bytes(".omega.v1.WatchReply.frames")
        .bytes(".omega.v1.LogChunk.data")
        .bytes(".omega.v1.BackupPiece.data")
        .bytes(".omega.peer.v1.Envelope.content")
        .btree_map(".omega.v1.AddMemberReply.files")
        .boxed(".omega.v1.Marks.stop")
        .boxed(".omega.v1.Marks.hold")
        .boxed(".omega.v1.Change.change.create")
        .boxed(".omega.v1.Operation.operation.create")
        .boxed(".omega.v1.Operation.operation.update")
        .boxed(".omega.v1.Verdict.refusal")
        .compile_fds(descriptors)?;
    Ok(())
}
