// As with `fakeTimers: { enableGlobally: true }`, the package is loaded under fake timers.
jest.useFakeTimers();
require("./fake-timers.cjs")({ test, expect, timers: jest, ...require("geecache") });
