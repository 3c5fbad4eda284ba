require("./fake-timers.cjs")({ test, expect, timers: jest, ...require("geecache") });
