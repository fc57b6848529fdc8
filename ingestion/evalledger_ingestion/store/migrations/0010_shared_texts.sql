-- An object of a run may be stored without its long texts, which its other objects often repeat. `texts` has their
-- digests, as objects of the owner `texts/<run>`, and `text_offsets` says where each goes in the bytes that are left.
-- `texts_escaped` marks each that the object has with JSON escapes in place of the characters above U+007E.
-- A text's own `size` is 0, since the size of each object that has it includes it.
ALTER TABLE evalledger.content ADD texts text[], ADD text_offsets bigint[], ADD texts_escaped boolean[];

-- Compressing an event of many rows takes twice as long as all the rest of storing it.
ALTER TABLE evalledger.events ALTER state SET STORAGE EXTERNAL;
