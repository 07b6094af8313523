//! Splits a stream of server-sent events. Libraries drop its comments, which keep a slow answer's
//! connection open.

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Comment(String),
    /// `name` is empty if it has none.
    Data {
        name: String,
        text: String,
    },
}

#[derive(Default)]
pub struct Splitter {
    /// The start of a line whose end has yet to come.
    partial: Vec<u8>,
    data: Vec<String>,
    name: String,
}

impl Splitter {
    /// The events that these bytes complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial);
                events.extend(
                    self.line(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n'])),
                );
            }
        }
        events
    }

    fn line(&mut self, line: &str) -> Option<Event> {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match name {
            _ if line.is_empty() => {
                let (data, name) = (std::mem::take(&mut self.data), std::mem::take(&mut self.name));
                return (!data.is_empty()).then(|| Event::Data { name, text: data.join("\n") });
            }
            "" => return Some(Event::Comment(value.replace('\r', " "))),
            "data" => self.data.push(value.to_owned()),
            "event" => self.name = value.replace('\r', " "),
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn the_events_are_the_same_wherever_the_stream_is_cut() {
        let stream =
            ": wait\n\ndata: é\r\ndata:2\r\nid: 7\r\n\r\nevent: error\ndata: no\n\ndata: cut";
        let data = |text: &str, name: &str| Event::Data { name: name.into(), text: text.into() };
        let mut rng = StdRng::seed_from_u64(2);
        for _ in 0..500 {
            let (mut splitter, mut events, mut rest) =
                (Splitter::default(), Vec::new(), stream.as_bytes());
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(rng.random_range(0..=rest.len().min(9)));
                events.extend(splitter.feed(piece));
                rest = after;
            }
            assert_eq!(
                events,
                [Event::Comment("wait".into()), data("é\n2", ""), data("no", "error")]
            );
        }
    }
}
