// Masks made of Faker and libphonenumber-js. See docs/plugin-libraries.md.

import { faker } from "@faker-js/faker/locale/de";
import { parsePhoneNumberFromString } from "libphonenumber-js";
import { key, mask } from "walmask-sdk";

mask("name", { summary: "A German name, the same for equal inputs" }, (value) => {
  faker.seed([...new Uint32Array(key.digest(value).buffer)]);
  return faker.person.fullName();
});

mask("phone_country", { summary: "The country of a phone number", outputs: ["text?"] }, (value) =>
  parsePhoneNumberFromString(value)?.country ?? null,
);
