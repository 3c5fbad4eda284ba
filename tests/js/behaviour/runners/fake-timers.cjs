// What an app's own tests do to a cache. `timers` is `jest` or `vi`, whose fake timers have the same names.

module.exports = ({ test, expect, timers, Group, PeerPool }) => {
  const faked = (name, body) =>
    test(name, async () => {
      timers.useFakeTimers();
      await body().finally(() => timers.useRealTimers());
    });

  faked("values of the test's realm and of Node's are accepted", async () => {
    const value = { at: new Date(0), map: new Map([[1, [2]]]), bytes: Buffer.from("x"), view: new Int16Array(1) };
    expect(await new Group({ getter: () => value }).get({ id: [1] })).toStrictEqual(value);
    expect(await new Group({ getter: () => structuredClone({ at: [new Date(0)] }) }).get("k")).toEqual({
      at: [new Date(0)],
    });
  });

  faked("a cached Date is read-only, and still a Date", async () => {
    const at = await new Group({ getter: () => new Date(5) }).get("k");
    expect(at).toBeInstanceOf(Date);
    expect(() => at.setTime(0)).toThrow(/read-only/);
  });

  faked("advancing the clock expires entries", async () => {
    const getter = timers.fn(async () => 1);
    const group = new Group({ getter, ttl: 1_000, jitter: 0 });
    for (const [step, loads] of [
      [0, 1],
      [999, 1],
      [1, 2],
    ]) {
      timers.advanceTimersByTime(step);
      await group.get("k");
      expect(getter).toHaveBeenCalledTimes(loads);
    }
  });

  faked("batches and queued loads need no timer", async () => {
    const batchGetter = timers.fn((keys) => new Map(keys.map((key) => [key, key])));
    expect(await new Group({ batchGetter }).getMany(["a", "b"])).toEqual(["a", "b"]);
    expect(batchGetter).toHaveBeenCalledTimes(1);
    expect(await new Group({ getter: String, maxConcurrentLoads: 1 }).getMany(["a", "b"])).toEqual(["a", "b"]);
  });

  faked("advancing the clock times a load out", async () => {
    const get = new Group({ getter: () => new Promise(() => {}), loadTimeout: 500 }).get("k").catch(({ code }) => code);
    await timers.advanceTimersByTimeAsync(500);
    expect(await get).toBe("LOAD_TIMEOUT");
  });

  faked("running all timers comes to an end", async () => {
    const getter = (key) => new Promise((resolve) => setTimeout(resolve, 10_000, key));
    const get = new Group({ getter }).get("k");
    await timers.runAllTimersAsync();
    expect(await get).toBe("k");
  });

  faked("a pool of one needs no timer", async () => {
    const pool = new PeerPool({ self: "http://a.test", peers: ["http://a.test"], secret: "s" });
    const group = new Group({ name: "g", getter: String, pool });
    await group.set("k", "set");
    expect(await group.get("k")).toBe("set");
    await pool.close();
  });

  faked("setting the system time expires entries, and times no load out", async () => {
    const group = new Group({ getter: (key) => new Promise((resolve) => setTimeout(resolve, 100, key)) });
    await group.set("expired", "value");
    const get = group.get("k");
    timers.setSystemTime(Date.now() + 3_600_000);
    await timers.advanceTimersByTimeAsync(100);
    expect([await get, group.peek("expired")]).toEqual(["k", undefined]);
  });

  test("real timers work again afterwards", async () => {
    const group = new Group({ getter: () => new Promise(() => {}), loadTimeout: 10 });
    await expect(group.get("k")).rejects.toMatchObject({ code: "LOAD_TIMEOUT" });
  });
};
