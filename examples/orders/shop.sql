CREATE TABLE IF NOT EXISTS orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cents integer NOT NULL,
    card text NOT NULL,
    address text NOT NULL
);

-- The order and its event are saved together, or not at all.
PREPARE place_order (integer, text, text) AS
WITH placed AS (INSERT INTO orders (cents, card, address) VALUES ($1, $2, $3) RETURNING *)
INSERT INTO penstock_outbox (topic, key, event_type, payload)
SELECT 'orders', 'order-' || id, 'order.placed', to_json(placed) FROM placed;

EXECUTE place_order(1999, 'card_good', '1 Weir Lane');
EXECUTE place_order(250000, 'card_stolen', '2 Mill Race');

BEGIN;
EXECUTE place_order(750, 'card_good', '3 Lock Road');
ROLLBACK;

EXECUTE place_order(500, 'card_good', '4 Sluice Street');
