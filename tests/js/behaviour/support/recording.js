/** The last request that a client makes of the members during `work(group)`, as `{ url, method, headers, body }`. */
export async function recordRequest({ client }, members, work) {
  let recorded;
  const fetch = (url, { method, headers, body }) => {
    recorded = { url, method, headers, body: body.slice() };
    return members[0].pool.handle(new Request(url, recorded));
  };
  await work(client(members, {}, { fetch }).group);
  return recorded;
}
