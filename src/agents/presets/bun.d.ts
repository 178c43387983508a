// The parts of Bun, OpenCode's runtime, that our plugin uses.

declare const Bun: {
  JSONC: { parse(text: string): object | null };
  plugin(plugin: {
    name: string;
    setup(build: {
      onLoad(which: { filter: RegExp }, load: () => { contents: string; loader: "js" }): void;
    }): void;
  }): void;
};
