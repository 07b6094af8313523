UPDATE listings SET facets = NULL, words = lower(concat_ws(chr(10), terms::json ->> 'name', terms::json ->> 'description'))
    WHERE kind = 'model' AND NOT deleted AND terms::json ->> 'private' = 'false';
