// Figures and phrases for people.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const BYTES = [["TB", 2 ** 40], ["GB", 2 ** 30], ["MB", 2 ** 20], ["kB", 2 ** 10], ["B", 1]];
const SECONDS = [["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];

function inUnit(value, units) {
  const [name, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return `${threeDigits.format(value / size)} ${name}`;
}

export const count = (value) => value.toLocaleString("en");
export const rate = (value) => (value < 100 ? threeDigits.format(value) : count(Math.round(value)));
export const bytes = (value) => inUnit(value, BYTES);
export const seconds = (value) => (value > 0 ? inUnit(value, SECONDS) : "0 s");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

export function duration(total) {
  const [days, hours, minutes] = [total / 86400, (total % 86400) / 3600, (total % 3600) / 60].map(Math.floor);
  if (days) return `${days} d ${hours} h`;
  if (hours) return `${hours} h ${minutes} min`;
  return minutes ? `${minutes} min` : `${Math.round(total)} s`;
}
