import shop

print(shop.answer(input()))
