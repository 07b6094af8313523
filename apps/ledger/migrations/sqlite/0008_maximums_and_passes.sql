-- Set if `amount` is a maximum: the least charge and the cuts, as JSON. `due` is the charge that the
-- seller has stated.
ALTER TABLE settlements ADD COLUMN upto TEXT;
ALTER TABLE settlements ADD COLUMN due INTEGER;

-- How long its pass lasts. A claim that buys a pass has a turn, and one that is served from a pass has none.
ALTER TABLE settlements ADD COLUMN pass_ms INTEGER;
ALTER TABLE settlements ADD COLUMN pass_turn INTEGER;

-- A signer's pass to a listing is the claim with the highest turn. Two claims cannot take one turn.
CREATE UNIQUE INDEX pass_turns ON settlements (signer, listing, pass_turn) WHERE pass_turn IS NOT NULL;
