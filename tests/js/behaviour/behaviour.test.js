import { test } from "node:test";
import { cases } from "./suite.js";

for (const { name, run } of cases) test(name, run);
