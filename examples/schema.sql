CREATE TABLE products (
    shop_id integer,
    sku text,
    price_cents integer NOT NULL,
    PRIMARY KEY (shop_id, sku)
);

INSERT INTO products VALUES (1, 'tea', 450), (1, 'coffee', 700), (2, 'tea', 500);
