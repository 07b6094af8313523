-- Public models join the catalogue. The app then gives them their facets.
UPDATE listings SET facets = NULL, words = lower(concat_ws(char(10), terms ->> 'name', terms ->> 'description'))
    WHERE kind = 'model' AND NOT deleted AND NOT terms ->> 'private';
