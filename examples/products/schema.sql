CREATE TABLE IF NOT EXISTS products AS
SELECT id, 'Product ' || id AS name, 100 * id AS cents, now() AS updated_at FROM generate_series(1, 1000) AS id;

CREATE UNIQUE INDEX IF NOT EXISTS products_id ON products (id);
