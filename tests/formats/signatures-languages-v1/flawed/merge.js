const KEY = /^([a-z]+)+$/;

function merge(target, source) {
  for (const key of Object.keys(source)) {
    if (KEY.test(key)) target[key] = merge(target[key] || {}, source[key]);
  }
  return target;
}
