//! Flow control for relayed calls.
//!
//! A call shares its connection with an agent's lease and reports, and HTTP/2 stalls a whole connection for one stream
//! that is not read. So each end reads at once into a queue, and a sender waits for an acknowledgement that there is
//! room in that queue.

use crate::proto::relay_input::Input;
use crate::proto::relay_output::Output;
use crate::proto::{RelayInput, RelayOutput};

/// The limit on the messages in one direction that have been sent and not yet acknowledged.
pub const RELAY_WINDOW: usize = 16;
/// The most messages that can be under way in one direction: a window, the acknowledgements of the other window, and
/// the first and last messages.
pub const RELAY_QUEUE: usize = 2 * RELAY_WINDOW + 4;
/// The limit on the data in one message.
pub const MAX_RELAYED_BYTES: usize = 32 << 10;

/// A message in either direction.
pub trait Relayed: PartialEq + Send + 'static {
    /// The acknowledgement, which makes room for one more message in the other direction.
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
