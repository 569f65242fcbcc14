//! Messages in the statuses of pods and nodes.

/// A message quotes the user's text, and is repeated for each container in a status that must stay small.
const MAX_MESSAGE_CHARS: usize = 512;

/// Trims a message, and cuts it to the length that a status allows.
pub fn short(message: &str) -> String {
    message.trim().chars().take(MAX_MESSAGE_CHARS).collect()
}
