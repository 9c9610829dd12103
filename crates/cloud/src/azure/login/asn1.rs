//! Walks the few shapes of DER that certificate files are made of.

use pkcs8::ObjectIdentifier;
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, ErrorKind, Reader, Result, SliceReader};

pub(super) fn members(sequence: AnyRef<'_>) -> Result<Vec<AnyRef<'_>>> {
    let mut reader = SliceReader::new(sequence.value())?;
    let mut members = Vec::new();
    while !reader.is_finished() {
        members.push(reader.decode()?);
    }
    Ok(members)
}

/// The first members of a sequence. Those after them are optional.
pub(super) fn fields<const N: usize>(sequence: AnyRef<'_>) -> Result<[AnyRef<'_>; N]> {
    members(sequence)?.first_chunk().copied().ok_or(ErrorKind::Failed.into())
}

/// A sequence of an identifier and the value that it gives the type of.
pub(super) fn typed(sequence: AnyRef<'_>) -> Result<(ObjectIdentifier, AnyRef<'_>)> {
    let [identifier, value] = fields(sequence)?;
    Ok((identifier.decode_as()?, value))
}

/// The value inside an explicit tag.
pub(super) fn unwrapped(tagged: AnyRef<'_>) -> Result<AnyRef<'_>> {
    AnyRef::from_der(tagged.value())
}
