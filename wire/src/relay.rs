//! The pace of a relayed call.
//!
//! A call shares its connection with an agent's lease and reports, and HTTP/2 stalls a whole connection for one stream
//! that is not read. So everybody reads at once, into a queue, and a sender waits for word that there is room in it.

use crate::proto::relay_input::Input;
use crate::proto::relay_output::Output;
use crate::proto::{RelayInput, RelayOutput};

/// Messages in one direction that have been sent and not yet taken.
pub const RELAY_WINDOW: usize = 16;
/// All that can be under way in one direction: a window, the word on the other window, and the first and the last.
pub const RELAY_QUEUE: usize = 2 * RELAY_WINDOW + 4;
/// The data in one message.
pub const MAX_RELAYED_BYTES: usize = 32 << 10;

/// A message in either direction.
pub trait Relayed: PartialEq + Send + 'static {
    /// Makes room for one more message in the other direction.
    const TAKEN: Self;
}

impl Relayed for RelayInput {
    const TAKEN: RelayInput = RelayInput { input: Some(Input::Taken(true)) };
}

impl Relayed for RelayOutput {
    const TAKEN: RelayOutput = RelayOutput { output: Some(Output::Taken(true)) };
}

impl From<Input> for RelayInput {
    fn from(input: Input) -> RelayInput {
        RelayInput { input: Some(input) }
    }
}

impl From<Output> for RelayOutput {
    fn from(output: Output) -> RelayOutput {
        RelayOutput { output: Some(output) }
    }
}
