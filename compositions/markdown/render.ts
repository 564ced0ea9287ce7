import { marked } from "marked";

interface Heading {
  level: number;
  title: string;
}

/** Renders Markdown, and lists its headings down to `depth`. */
export function handler(text: string, depth: number = 2): { html: string; contents: object } {
  if (depth < 1 || depth > 6) throw new RangeError(`\`depth\` is ${depth}; give 1 to 6`);
  const tokens = marked.lexer(text);
  const headings: Heading[] = tokens.flatMap((token) =>
    token.type === "heading" && token.depth <= depth
      ? [{ level: token.depth, title: token.text }]
      : [],
  );
  return { html: marked.parser(tokens), contents: { headings } };
}

// This has V8 compile marked's regular expressions once, before the snapshot, and not in each call.
for (let round = 0; round < 20; round++) {
  handler("# A\n\nSome *text*, **more**, `code` and [a link](b).\n\n- c\n\n> d\n\n```\ne\n```\n");
}
