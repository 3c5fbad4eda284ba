import { Group, PeerPool } from "geecache";
import { expect, test, vi } from "vitest";
import register from "./fake-timers.cjs";

register({ test, expect, timers: vi, Group, PeerPool });
