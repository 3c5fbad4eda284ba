/** Calls in both directions between a process and its child. If the other side goes, they reject with `GONE`. */
export class Channel {
  #port;
  #pending = new Map();
  #nextId = 0;

  constructor(port, methods) {
    this.#port = port;
    port.on("message", async ({ id, method, args, value, error }) => {
      if (method === undefined) return this.#settle(id, value, error);
      try {
        this.#send({ id, value: await methods[method](...args) });
      } catch ({ name, code, message }) {
        this.#send({ id, error: { message, code: typeof code === "string" ? code : name } });
      }
    });
    port.on("disconnect", () => {
      for (const id of this.#pending.keys()) this.#settle(id, undefined, GONE);
    });
  }

  call(method, ...args) {
    const id = this.#nextId++;
    return new Promise((resolve, reject) => {
      this.#pending.set(id, { resolve, reject });
      if (this.#port.connected) this.#send({ id, method, args });
      else this.#settle(id, undefined, GONE);
    });
  }

  #send(message) {
    this.#port.send(message, () => {});
  }

  #settle(id, value, error) {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    if (error === undefined) pending?.resolve(value);
    else pending?.reject(Object.assign(new Error(), error));
  }
}

const GONE = { code: "GONE", message: "the other process has gone" };
