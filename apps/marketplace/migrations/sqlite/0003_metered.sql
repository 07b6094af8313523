-- Bundles, nodes and models keep `kind:name` in the `tool` column, which makes their names unique.
CREATE INDEX metered ON listings (seq) WHERE kind != 'route' AND kind != 'tool' AND NOT deleted;
