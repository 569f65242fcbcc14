//! Compiles the API with protox, so that no `protoc` needs to be installed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["omega/v1/store.proto", "omega/peer/v1/peer.proto"], ["proto"])?;
    let mut schema = String::new();
    for file in &descriptors.file {
        let mut messages = Vec::from_iter(file.message_type.iter().map(|message| (file.package().to_owned(), message)));
        while let Some((scope, message)) = messages.pop() {
            let name = format!("{scope}.{}", message.name());
            schema += &format!("{name}\n");
            for field in &message.field {
                let kind = field.type_name.as_deref().unwrap_or(field.r#type().as_str_name());
                let label = if field.oneof_index.is_some() { "ONE_OF" } else { field.label().as_str_name() };
                schema += &format!("{name}.{} = {} {label} {kind}\n", field.name(), field.number());
            }
            messages.extend(message.nested_type.iter().map(|nested| (name.clone(), nested)));
        }
        for (service, call) in file.service.iter().flat_map(|it| it.method.iter().map(move |call| (it.name(), call))) {
            let [sent, answered] = [call.client_streaming(), call.server_streaming()]
                .map(|is_stream| if is_stream { "stream " } else { "" });
            let (name, input, output) = (call.name(), call.input_type(), call.output_type());
            schema += &format!("{}.{service}/{name} {sent}{input} -> {answered}{output}\n", file.package());
        }
    }
    // All that decides the bytes, a line for each message, field and call. A test compares it with the committed one.
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("schema.txt"), schema)?;

    tonic_prost_build::configure()
        .codec_path("crate::codec::Codec")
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
