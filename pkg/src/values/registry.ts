// The classes that a group accepts in keys, values and errors: the built-in ones, and those of its `types` option.

import { getTypeName, isPlainObject } from "../shared/type-checks.js";
import type { Class, TypeOptions } from "../shared/types.js";
import { BOOLEAN, checkOptions, createOptionError, FUNCTION, type Validator } from "../shared/validation.js";
import { Refusal } from "./refusal.js";
import { hashNames } from "./shapes.js";
import { defineBuiltInTypes, defineErrorType, defineFieldsType, type TypeDefinition } from "./type-definitions.js";

const CLASS: Validator = [
  "a class",
  (value) => typeof value === "function" && Object(value.prototype) === value.prototype,
];
const TYPE_OPTIONS = { class: CLASS, encode: FUNCTION, decode: FUNCTION, immutable: BOOLEAN };
/** Lower ids are the key types of primitives. */
const MIN_TYPE_ID = 4;

let builtInRegistry: TypeRegistry | undefined;

export class TypeRegistry {
  readonly #byPrototype = new Map<unknown, TypeDefinition>();
  readonly #byName = new Map<string, TypeDefinition>();
  readonly #ids = new Map<TypeDefinition, number>();

  private constructor(
    types: TypeDefinition[],
    /** Whether a type's `decode` is the app's. */
    readonly runsUserCode: boolean,
  ) {
    for (const type of types) {
      const id = (hashNames([type.name]) >>> 3) + MIN_TYPE_ID;
      const other = this.findById(id);
      if (other !== undefined)
        throw createOptionError(`the name of types.${type.name} conflicts with ${other.name}; rename it`);
      this.#byPrototype.set(type.class.prototype, type);
      this.#byName.set(type.name, type);
      this.#ids.set(type, id);
    }
  }

  static create(types?: Readonly<Record<string, Class | TypeOptions>>): TypeRegistry {
    builtInRegistry ??= new TypeRegistry(defineBuiltInTypes(), false);
    if (types === undefined) return builtInRegistry;
    const entries = Object.entries(types);
    const builtIns = [...builtInRegistry.#ids.keys()].filter(({ name }) => !Object.hasOwn(types, name));
    return new TypeRegistry(
      [...builtIns, ...entries.map(([name, options]) => defineType(name, options))],
      entries.some(([, options]) => isPlainObject(options) && options.decode !== undefined),
    );
  }

  /** The type whose class has created `instance`. A subclass has none, because a copy would lose its methods. */
  find(instance: object): TypeDefinition | undefined {
    return this.#findByPrototype(Object.getPrototypeOf(instance));
  }

  /** The type of `thrown` or of its nearest superclass, or else `Error`. */
  findForError(thrown: object): TypeDefinition {
    let type: TypeDefinition | undefined;
    for (
      let prototype = Object.getPrototypeOf(thrown);
      prototype && !type;
      prototype = Object.getPrototypeOf(prototype)
    ) {
      type = this.#findByPrototype(prototype);
    }
    return type ?? (this.findByName("Error") as TypeDefinition);
  }

  /** A built-in class may be of another realm. */
  #findByPrototype(prototype: { constructor?: Class } | null): TypeDefinition | undefined {
    const registered = this.#byPrototype.get(prototype);
    if (registered !== undefined) return registered;
    const Type = prototype?.constructor;
    const namesake = this.findByName(Type?.name ?? "");
    return namesake !== undefined && isNative(Type) && isNative(namesake.class) ? namesake : undefined;
  }

  findByName(name: string): TypeDefinition | undefined {
    return this.#byName.get(name);
  }

  /** A number below 2^30 that stands for the type's name on every node. */
  getId(type: TypeDefinition): number {
    return this.#ids.get(type) as number;
  }

  findById(id: number): TypeDefinition | undefined {
    return this.#ids.entries().find(([, other]) => other === id)?.[0];
  }
}

function isNative(Type: unknown): boolean {
  return typeof Type === "function" && /\{\s*\[native code\]\s*\}$/.test(Function.prototype.toString.call(Type));
}

/** Private fields, as written or as compilers rewrite them. */
const PRIVATE_FIELD = /\bthis\.#|_(?:private|classPrivateField)(?:Get|Set|Add)/;

/** Whether the instances of `Type` have state outside their fields: private fields, or the slots of a built-in class. */
function hasHiddenState(Type: unknown): boolean {
  if (typeof Type !== "function" || Type === Function.prototype || Type === Object) return false;
  if (isNative(Type)) return !Type.name.endsWith("Error");
  return PRIVATE_FIELD.test(Function.prototype.toString.call(Type)) || hasHiddenState(Object.getPrototypeOf(Type));
}

/** Whether the enumerable fields of `instance` may fail to tell it from another. */
export function hasHiddenIdentity(instance: object): boolean {
  const fieldCount = Object.keys(instance).length;
  return fieldCount === 0 || Reflect.ownKeys(instance).length > fieldCount;
}

/** Whether `instance` has no enumerable fields, but state that its own properties or its accessors reach. */
export function hasOnlyHiddenState(instance: object): boolean {
  if (Object.keys(instance).length > 0) return false;
  const members = Object.values(Object.getOwnPropertyDescriptors(Object.getPrototypeOf(instance) ?? {}));
  return Reflect.ownKeys(instance).length > 0 || members.some(({ get }) => get !== undefined);
}

function defineType(name: string, rawOptions: Class | TypeOptions): TypeDefinition {
  const options = checkOptions(
    `types.${name}`,
    typeof rawOptions === "function" ? { class: rawOptions } : rawOptions,
    TYPE_OPTIONS,
  );
  const { class: Type, encode, decode, immutable: isImmutable = false } = options as TypeOptions;
  if (Type === undefined || (encode === undefined) !== (decode === undefined)) {
    throw createOptionError(`types.${name} needs a class, and both or neither of encode and decode`);
  }
  if (encode !== undefined && decode !== undefined) return { name, class: Type, isImmutable, encode, decode };
  if (hasHiddenState(Type)) {
    throw createOptionError(
      `${name} has private fields or extends a built-in class; use ${formatTypesOption(name, true)}`,
    );
  }
  return { ...(Type.prototype instanceof Error ? defineErrorType : defineFieldsType)(name, Type), isImmutable };
}

function formatTypesOption(name: string, needsEncoder: boolean): string {
  const options = needsEncoder ? `: { class: ${name}, encode: (value) => data, decode: (data) => value }` : "";
  return `types: { ${name}${options} }`;
}

/** The option that makes the class of `instance` acceptable. */
export function suggestTypesOption(instance: object): string {
  const needsEncoder =
    hasHiddenState(Object.getPrototypeOf(instance)?.constructor) ||
    (!(instance instanceof Error) &&
      (hasHiddenIdentity(instance) || Object.values(instance).some((field) => typeof field === "function")));
  return `add ${formatTypesOption(getTypeName(instance), needsEncoder)} to the group's options`;
}

/** The fix for an unsupported part within an instance of `type`. */
export function suggestEncoder({ name }: TypeDefinition): string {
  return `leave it out with ${formatTypesOption(name, true)}`;
}

export function createHiddenStateRefusal({ name }: TypeDefinition): Refusal {
  return new Refusal(
    `an instance of ${name}, whose state is not in its enumerable fields`,
    `use ${formatTypesOption(name, true)}`,
  );
}
