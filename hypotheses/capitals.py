"""Recalling a fact, with subjects of unequal length: "France" against "Saudi Arabia".

Meng et al. 2022 find facts in the early MLPs at the subject's last token, and Geva et al. 2023 find that late layers'
attention carries them from there to the last token.
"""

import networkx as nx

import hypotest as ht

FACTS = """Afghanistan: Kabul, Albania: Tirana, Angola: Luanda, Argentina: Buenos Aires, Armenia: Yerevan,
Australia: Canberra, Austria: Vienna, Azerbaijan: Baku, Bahrain: Manama, Bangladesh: Dhaka, Belarus: Minsk,
Belgium: Brussels, Bhutan: Thimphu, Bosnia and Herzegovina: Sarajevo, Botswana: Gaborone, Bulgaria: Sofia,
Burkina Faso: Ouagadougou, Cambodia: Phnom Penh, Canada: Ottawa, Cape Verde: Praia, Chile: Santiago, China: Beijing,
Colombia: Bogota, Costa Rica: San Jose, Croatia: Zagreb, Cuba: Havana, Cyprus: Nicosia, Denmark: Copenhagen,
East Timor: Dili, Ecuador: Quito, Egypt: Cairo, Eritrea: Asmara, Estonia: Tallinn, Ethiopia: Addis Ababa, Fiji: Suva,
Finland: Helsinki, France: Paris, Gabon: Libreville, Germany: Berlin, Ghana: Accra, Greece: Athens, Guyana: Georgetown,
Honduras: Tegucigalpa, Hungary: Budapest, Iceland: Reykjavik, India: New Delhi, Iran: Tehran, Iraq: Baghdad,
Ireland: Dublin, Italy: Rome, Jamaica: Kingston, Japan: Tokyo, Jordan: Amman, Kazakhstan: Astana, Kenya: Nairobi,
Kyrgyzstan: Bishkek, Laos: Vientiane, Latvia: Riga, Lebanon: Beirut, Liberia: Monrovia, Libya: Tripoli,
Liechtenstein: Vaduz, Lithuania: Vilnius, Madagascar: Antananarivo, Malaysia: Kuala Lumpur, Mali: Bamako,
Malta: Valletta, Moldova: Chisinau, Mongolia: Ulaanbaatar, Montenegro: Podgorica, Morocco: Rabat, Mozambique: Maputo,
Namibia: Windhoek, Nepal: Kathmandu, New Zealand: Wellington, Nicaragua: Managua, Nigeria: Abuja,
North Korea: Pyongyang, North Macedonia: Skopje, Northern Ireland: Belfast, Norway: Oslo, Oman: Muscat,
Pakistan: Islamabad, Papua New Guinea: Port Moresby, Paraguay: Asuncion, Peru: Lima, Poland: Warsaw, Portugal: Lisbon,
Puerto Rico: San Juan, Qatar: Doha, Romania: Bucharest, Russia: Moscow, Rwanda: Kigali, Saudi Arabia: Riyadh,
Scotland: Edinburgh, Senegal: Dakar, Serbia: Belgrade, Sierra Leone: Freetown, Slovakia: Bratislava,
Slovenia: Ljubljana, Somalia: Mogadishu, South Korea: Seoul, South Sudan: Juba, Spain: Madrid, Sudan: Khartoum,
Sweden: Stockholm, Switzerland: Bern, Syria: Damascus, Taiwan: Taipei, Tajikistan: Dushanbe, Thailand: Bangkok,
Trinidad and Tobago: Port of Spain, Turkey: Ankara, Turkmenistan: Ashgabat, Uganda: Kampala, Ukraine: Kiev,
Uruguay: Montevideo, Uzbekistan: Tashkent, Venezuela: Caracas, Vietnam: Hanoi, Wales: Cardiff, Zambia: Lusaka,
Zimbabwe: Harare, the Bahamas: Nassau, the Czech Republic: Prague, the Dominican Republic: Santo Domingo,
the Netherlands: Amsterdam, the Philippines: Manila, the United Arab Emirates: Abu Dhabi, the United Kingdom: London"""
CAPITALS = dict(fact.strip().split(": ") for fact in FACTS.split(","))

countries = list(CAPITALS)
task = ht.Task(
    (
        {
            "clean": f"The capital of {country} is the city of",
            "corrupt": f"The capital of {other} is the city of",
            "answer": CAPITALS[country],
            "foil": CAPITALS[other],
            "@SUBJ": country,
        }
        for country, other in zip(countries, countries[1:] + countries[:1], strict=True)
    ),
    name="capitals",
)

recalled = nx.DiGraph([("resid8@SUBJ.last", "resid11@END")])

fact_leaves_the_last_subject_token = ht.Hypothesis(
    "By layer 8 the fact is at the subject's last token, and the next three layers carry it to the last token.",
    model="openai-community/gpt2",
    task=task,
    graph=recalled,
    claims=["contributes", "wired"],
)

middle = nx.DiGraph()
middle.add_node("middle MLPs", components=["m2", "m3", "m4", "m5"], at="SUBJ.last")

middle_mlps_recall_it = ht.Hypothesis(
    "As in GPT-2 XL, the MLPs a third of the way up recall the fact at that token.",
    model="openai-community/gpt2",
    task=task,
    graph=middle,
    claims=["contributes"],
    expect="falsified",  # in GPT-2 small it is MLP 0
)

fact_leaves_the_next_token = ht.Hypothesis(
    "Decoy: the fact is carried from the token after the subject.",
    model="openai-community/gpt2",
    task=task,
    graph=nx.DiGraph([("resid8@SUBJ.last+1", "resid11@END")]),
    claims=["wired"],
    expect="falsified",
)
