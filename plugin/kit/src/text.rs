//! Limits on the text that users supply.

use crate::ApiError;

/// Trims `text`, and checks that it is one line of 1 to `max_bytes` bytes.
pub fn line(field: &str, text: &str, max_bytes: usize) -> Result<String, ApiError> {
    let text = paragraph(field, text, max_bytes)?;
    if text.is_empty() || text.contains('\n') {
        return Err(ApiError::invalid(format!("{field}: must be one line of text, and not empty")));
    }
    Ok(text)
}

/// Trims `text`, and checks that it is at most `max_bytes` bytes of printable lines.
pub fn paragraph(field: &str, text: &str, max_bytes: usize) -> Result<String, ApiError> {
    let text = text.trim().replace("\r\n", "\n");
    if text.len() > max_bytes {
        let length = text.len();
        return Err(ApiError::invalid(format!(
            "{field}: is {length} bytes; the limit is {max_bytes}"
        )));
    }
    if text.contains(|c: char| c.is_control() && c != '\n' && c != '\t') {
        return Err(ApiError::invalid(format!("{field}: must not hold control characters")));
    }
    Ok(text)
}

/// `text` as one word of a POSIX shell command.
pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
