ALTER TABLE listings ADD takedown TEXT COLLATE "C";

UPDATE listings SET facets = NULL WHERE length(words) != octet_length(words);
