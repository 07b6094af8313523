CREATE INDEX metered ON listings (seq) WHERE kind != 'route' AND kind != 'tool' AND NOT deleted;
