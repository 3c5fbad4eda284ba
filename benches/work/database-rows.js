// The rows that the origin of the whole job returns. Each has its key as `id`.

/** @type {(key: string) => object} */
const createFlatRow = (key) => ({ id: key, name: `User ${key}`, email: `${key}@example.com`, age: 42, isActive: true });

/** @type {(key: string) => object} */
const createProduct = (key) => ({
  id: key,
  sku: `SKU-${key}`,
  title: `Adjustable desk lamp, model ${key}`,
  description: `Details of ${key}: `.padEnd(280, "steel base, linen shade, "),
  price: 49.9,
  isListed: true,
  createdAt: new Date(1.7e12),
  updatedAt: new Date(1.75e12),
  variants: ["black", "white", "brass"].map((color, index) => ({
    color,
    stock: 10 * index,
    restockedAt: new Date(1.76e12 + index),
  })),
});

/** @type {(key: string) => object} */
const createOrder = (key) => ({
  id: key,
  status: "shipped",
  placedAt: new Date(1.75e12),
  customer: { name: `Customer of ${key}`, address: { street: "12 Station Road", city: "Leeds", country: "GB" } },
  lineItems: Array.from({ length: 40 }, (_, index) => ({
    position: index,
    quantity: 1 + (index % 3),
    product: { sku: `SKU-${key}-${index}`, title: `Adjustable desk lamp with a linen shade, model ${index}` },
    price: { net: 41.58, tax: 8.32, currency: "GBP" },
    tags: ["lighting", "office"],
    shippedAt: new Date(1.76e12 + index),
  })),
});

/**
 * As JSON they have about 100 bytes, 700 bytes and 10 KB.
 * @type {Record<string, (key: string) => object>}
 */
export const DATABASE_ROWS = { flat: createFlatRow, product: createProduct, order: createOrder };
