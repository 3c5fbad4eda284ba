use geecache::limits::{BATCH_ITEMS, MESSAGE_BYTES};
use geecache::wire::{self, Answer, DecodeError, FrameDecoder, Header, RESPONSE_MAGIC, Status};
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

fn read_one(bytes: &[u8]) -> Result<Option<Header>, DecodeError> {
    let mut frames = FrameDecoder::new(b"");
    frames.push(bytes.to_vec().into())?;
    frames.read()
}

fn length_prefix(length: usize) -> Vec<u8> {
    let mut prefix = Vec::new();
    prost::encode_length_delimiter(length, &mut prefix).unwrap();
    prefix
}

#[test]
fn a_stream_is_complete_only_between_frames() {
    let answer = Answer { value: vec![7; 200].into(), ..Status::Value.into() };
    let mut stream = RESPONSE_MAGIC.to_vec();
    wire::write(&answer, &mut stream);
    let mut frames = FrameDecoder::new(RESPONSE_MAGIC);
    for (pushed, &byte) in (1..).zip(&stream) {
        frames.push(vec![byte].into()).unwrap();
        assert_eq!(frames.read(), Ok((pushed == stream.len()).then(|| answer.clone())));
        assert_eq!(frames.is_complete(), pushed == RESPONSE_MAGIC.len() || pushed == stream.len());
    }
}

#[test]
fn neither_a_web_page_nor_an_echo_passes_for_a_response() {
    for opening in [&b"<"[..], wire::REQUEST_MAGIC] {
        assert!(FrameDecoder::new(RESPONSE_MAGIC).push(opening.into()).is_err());
    }
}

#[test]
fn a_frame_over_the_limit_is_refused_on_its_length_alone() {
    assert_eq!(read_one(&length_prefix(MESSAGE_BYTES)), Ok(None));
    let over_limit =
        DecodeError::OverLimit { field: "frame size", actual: MESSAGE_BYTES + 1, limit: MESSAGE_BYTES };
    assert_eq!(read_one(&length_prefix(MESSAGE_BYTES + 1)), Err(over_limit));
    // The first is `u64::MAX`. On wasm32, `usize::MAX` would be a valid prefix of five bytes.
    for prefix in [[&[0xff; 9][..], &[1]].concat(), vec![0x80; 5]] {
        assert_eq!(read_one(&prefix), Err(DecodeError::InvalidMessage));
    }
}

#[test]
fn a_length_padded_past_five_bytes_is_refused_even_when_it_arrives_whole() {
    assert_eq!(read_one(&[0x80, 0x80, 0x80, 0x80, 0]), Ok(Some(Header::default())));
    assert!(read_one(&[0x80, 0x80, 0x80, 0x80, 0x80, 0]).is_err());
}

#[test]
fn a_full_batch_is_read_but_a_flood_of_empty_fields_is_not() {
    let read_keys = |count, key: &str| {
        let mut frame = Vec::new();
        wire::write(&Header { keys: vec![key.into(); count], ..Header::default() }, &mut frame);
        read_one(&frame).map(|header| header.unwrap().keys.len())
    };
    assert_eq!(read_keys(BATCH_ITEMS, "a long enough key"), Ok(BATCH_ITEMS));
    assert_eq!(
        read_keys(3 * BATCH_ITEMS, ""),
        Err(DecodeError::OverLimit {
            field: "field count",
            actual: 2 * BATCH_ITEMS + 1,
            limit: 2 * BATCH_ITEMS
        })
    );
}

#[test]
fn unknown_fields_are_skipped_but_a_key_must_be_utf8() {
    assert_eq!(read_one(&[3, 0xf8, 0x07, 1]), Ok(Some(Header::default())));
    assert_eq!(read_one(&[3, 5 << 3 | 2, 1, 0xff]), Err(DecodeError::InvalidMessage));
}
